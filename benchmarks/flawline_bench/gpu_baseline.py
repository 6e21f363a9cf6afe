"""What a GPU engine must beat: the paper's network in PyTorch, in FP16 with cuDNN."""

import statistics
import time

from flawline.scan import Pixels

_WARM_UP_RUNS, _RUNS = 5, 30


def time_pytorch(grey: Pixels) -> float | None:
    """The median in ms from pixels on the host to a verdict there. None without a CUDA build of torch."""
    try:
        import torch
    except ModuleNotFoundError:
        return None
    if not torch.cuda.is_available():
        return None
    from flawline_training.segmenters.paper.network import Paper

    torch.backends.cudnn.benchmark = True
    network = Paper().eval().half()
    network.to("cuda", memory_format=torch.channels_last)  # type: ignore[call-overload]
    pixels, times_ms = torch.tensor(grey).pin_memory(), []
    with torch.inference_mode():
        for _ in range(_WARM_UP_RUNS + _RUNS):
            started = time.perf_counter()
            image = Paper.normalise(pixels.cuda(non_blocking=True).float()).half()
            network(image[None, None]).sigmoid().max().item()
            times_ms.append(1000 * (time.perf_counter() - started))
    return statistics.median(times_ms[_WARM_UP_RUNS:])
