"""Clustering."""

from gradix.scipy.cluster import vq as vq
