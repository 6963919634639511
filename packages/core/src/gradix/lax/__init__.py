"""Primitive operations and control flow."""

from gradix.lax._associative_scan import associative_scan as associative_scan
from gradix.lax._branches import cond as cond
from gradix.lax._branches import switch as switch
from gradix.lax._loops import fori_loop as fori_loop
from gradix.lax._loops import map as map
from gradix.lax._loops import scan as scan
from gradix.lax._loops import while_loop as while_loop
