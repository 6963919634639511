"""Rematerialisation."""

from gradix import checkpoint_policies as checkpoint_policies
from gradix._transforms.remat import checkpoint as checkpoint
from gradix._transforms.remat import checkpoint_name as checkpoint_name
from gradix._transforms.remat import remat as remat
