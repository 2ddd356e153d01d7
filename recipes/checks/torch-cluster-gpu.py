"""Compare the neighbour searches of torch-cluster with distances in plain torch. 77: no GPU."""

import sys

import torch
from torch_cluster import knn, nearest, radius


def compare(device):
    torch.manual_seed(0)
    points = torch.rand(200, 3, dtype=torch.float64).to(device)
    queries = torch.rand(20, 3, dtype=torch.float64).to(device)
    distances = torch.cdist(queries, points)
    fifth = distances.kthvalue(5, keepdim=True).values
    for found, expected in (
        (knn(points, queries, 5), distances <= fifth),
        (radius(points, queries, 0.25, max_num_neighbors=200), distances < 0.25),
    ):
        assert sorted(found.T.tolist()) == expected.nonzero().tolist()
    assert nearest(queries, points).tolist() == distances.argmin(1).tolist()


compare("cpu")
if not torch.cuda.is_available():
    sys.exit(77)
compare("cuda")
