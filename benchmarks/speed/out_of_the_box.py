"""`tfp.layers` with TensorFlow's own settings: `python -m benchmarks.speed.out_of_the_box NETWORK STEPS`."""

import importlib
import sys


def main(network: str, steps: int) -> None:
    importlib.import_module("tensorflow").constant(0)  # Before tfp_cpe can turn oneDNN on.
    import tfp_cpe as cpe
    from benchmarks.speed import peers

    model = peers.tfp_layers(getattr(cpe.models, network)((28, 28, 1), 10))
    batches = peers.batches(cpe.data.demo().train, peers.BATCH_SIZE, steps)
    for _ in sys.stdin:
        model.fit(batches, shuffle=False, verbose=0)
        print(flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
