"""What people do with embeddings: rank them, search them and cluster them."""

from teletensor_server.bundled.embeddings.clustering import kmeans
from teletensor_server.bundled.embeddings.neighbors import nearest_neighbors
from teletensor_server.bundled.embeddings.ranking import top_k

__all__ = ["kmeans", "nearest_neighbors", "top_k"]
