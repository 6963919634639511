"""Running one program in several processes, on one machine or many, through MPI."""

from gradix.distributed._membership import initialize as initialize
from gradix.distributed._membership import is_initialized as is_initialized
from gradix.distributed._membership import shutdown as shutdown
