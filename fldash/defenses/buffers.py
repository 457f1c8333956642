"""What becomes of the numbers that are not trained, such as batch norm's running statistics."""

from torch import Tensor

from fldash.kernels import order


def combined(kept_clients: Tensor) -> Tensor:
    """[clients, ...] to [...]. Only clients that the defense kept count, and the median spares them any noise."""
    if not kept_clients.numel():
        return kept_clients[0]
    return order.median(kept_clients.reshape(len(kept_clients), -1)).reshape(kept_clients.shape[1:])
