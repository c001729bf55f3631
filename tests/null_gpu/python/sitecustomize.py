"""Python imports this at start-up. It gives the null GPU its values once a process starts CUDA."""

import importlib
import importlib.machinery
import sys


def give_values():
    importlib.import_module("null_gpu_values").install()


class AfterTorch:
    def find_spec(self, name, path=None, target=None):
        if name != "torch":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name)
        load = spec.loader.exec_module

        def load_and_queue(torch):
            load(torch)
            torch.cuda._lazy_call(give_values)

        spec.loader.exec_module = load_and_queue
        return spec


sys.meta_path.insert(0, AfterTorch())
