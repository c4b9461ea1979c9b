# MOVED MODULE trainshed.distributed.agent
import runpy

if __name__ == "__main__":
    runpy.run_module("trainshed.distributed.agent", run_name="__main__")
