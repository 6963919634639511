"""Checkpoints of models, optimisers, random streams and any other pytrees, as safetensors files."""

from gradix.extend import export_boundaries as _export_boundaries
from gradix_nn.checkpoint._file import CheckpointError as CheckpointError
from gradix_nn.checkpoint._file import read as read
from gradix_nn.checkpoint._file import read_metadata as read_metadata
from gradix_nn.checkpoint._trees import load as load
from gradix_nn.checkpoint._trees import save as save

_export_boundaries(__name__)
