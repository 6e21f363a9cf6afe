"""anomalib's PatchCore on a data set in MVTec AD's layout. Prints one JSON object.

It runs in an environment of its own (patchcore.txt), because anomalib needs another build of torch.
Usage: python patchcore.py DATASET HEIGHT WIDTH
"""

import json
import sys
import time
from pathlib import Path

import torch
from anomalib.models.image.patchcore.torch_model import PatchcoreModel
from PIL import Image
from sklearn.metrics import roc_auc_score
from torchvision.transforms import v2

CORESET = 0.01
IMAGENET_MEAN, IMAGENET_DEVIATION = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


@torch.no_grad()
def main(dataset: Path, height: int, width: int) -> None:
    torch.manual_seed(0)
    prepare = v2.Compose(
        [
            v2.ToImage(),
            v2.Resize((height, width), antialias=True),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(IMAGENET_MEAN, IMAGENET_DEVIATION),
        ]
    )
    model = PatchcoreModel(layers=["layer2", "layer3"], backbone="resnet18").train()
    started = time.process_time()
    for path in sorted(dataset.glob("train/good/*")):
        model(prepare(Image.open(path).convert("RGB"))[None])
    model.subsample_embedding(CORESET)
    training_s = time.process_time() - started

    model.eval()
    paths, scores, seconds = sorted(dataset.glob("test/*/*")), [], 0.0
    for path in paths:
        image = Image.open(path).convert("RGB")
        started = time.process_time()
        scores.append(float(model(prepare(image)[None]).pred_score))
        seconds += time.process_time() - started
    figures = {
        "auroc": roc_auc_score([path.parent.name != "good" for path in paths], scores),
        "training_s": training_s,
        # By the pixels that it looks at, which are fewer than the scans have.
        "ms_per_megapixel": 1000 * seconds / (len(paths) * height * width / 1e6),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
