"""Triton serving Flawline's graph in OpenVINO, timed at its own gRPC client. Prints one JSON object.

It runs in an environment of its own (triton.txt), because nvidia-pytriton needs an old NumPy.
Usage: python triton_server.py FOLDER THRESHOLD PARTS, where FOLDER holds graph.onnx and scans.npy.
"""

import json
import multiprocessing
import os
import socket
import sys
import sysconfig
import time
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton_client

CYCLE_S, WARM_UP_PARTS, LOOPBACK = 0.5, 3, "127.0.0.1"


def free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def serve(folder, shape, threshold, port, ready, done):
    sys.modules["openvino_telemetry"] = None
    import openvino
    from pytriton.model_config import ModelConfig, Tensor
    from pytriton.triton import Triton, TritonConfig

    core = openvino.Core()
    model = core.read_model(folder / "graph.onnx")
    model.reshape({"pixels": [*shape, 1]})
    engine = core.compile_model(model, "CPU", {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()

    def infer(requests):
        started = time.perf_counter()
        inputs = {"pixels": requests[0]["pixels"][:, :, None], "threshold": np.float32([threshold])}
        outputs = engine.infer(inputs, share_inputs=True)
        engine_ms = np.float32([1000 * (time.perf_counter() - started)])
        return [{"ok": outputs["ok"], "score": outputs["score"], "mask": outputs["mask"], "engine_ms": engine_ms}]

    config = TritonConfig(grpc_address=LOOPBACK, grpc_port=port, allow_http=False, allow_metrics=False)
    outputs = {"ok": (np.bool_, 1), "score": (np.float32, 1), "mask": (np.uint8, 2), "engine_ms": (np.float32, 1)}
    with Triton(config=config) as triton:
        triton.bind(
            "flawline",
            infer,
            inputs=[Tensor(name="pixels", dtype=np.uint8, shape=shape)],
            outputs=[Tensor(name=name, dtype=dtype, shape=(-1,) * rank) for name, (dtype, rank) in outputs.items()],
            config=ModelConfig(batching=False),
        )
        ready.set()
        done.wait()


def main(folder, threshold, parts):
    # Triton's Python backend links to libpython.
    os.environ["LD_LIBRARY_PATH"] = sysconfig.get_config_var("LIBDIR")
    scans, port, spawn = np.load(folder / "scans.npy"), free_port(), multiprocessing.get_context("spawn")
    ready, done = spawn.Event(), spawn.Event()
    server = spawn.Process(target=serve, args=(folder, scans.shape[1:], threshold, port, ready, done))
    server.start()
    try:
        if not ready.wait(120):
            sys.exit("Triton did not start")
        client, outside_ms = triton_client.InferenceServerClient(f"{LOOPBACK}:{port}"), []
        for index in range(WARM_UP_PARTS + parts):
            time.sleep(CYCLE_S)
            started, scan = time.perf_counter(), scans[index % len(scans)]
            pixels = triton_client.InferInput("pixels", scan.shape, "UINT8").set_data_from_numpy(scan)
            answer = client.infer("flawline", [pixels])
            np.unpackbits(answer.as_numpy("mask"), axis=1, count=scan.shape[1])
            outside_ms.append(1000 * (time.perf_counter() - started) - answer.as_numpy("engine_ms").item())
    finally:
        done.set()
        server.join()
    print(json.dumps({"outside_engine_ms": float(np.median(outside_ms[WARM_UP_PARTS:]))}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))
