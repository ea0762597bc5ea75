"""Starts Spark, and a training on it, so that each listens on its own address: for a local Spark, on loopback."""

import socketserver
import sys
import threading
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from pyspark import SparkContext
from pyspark.ml.torch import distributor
from pyspark.ml.torch.distributor import TorchDistributor
from pyspark.ml.torch.log_communication import LogStreamingServer, WriteLogToStdout
from pyspark.sql import SparkSession

# The web UI takes no address from a setting.
LOCAL_SETTINGS = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}


def start_spark(name: str) -> SparkSession:
    builder = SparkSession.builder.appName(name)
    if SparkContext.getSystemProperty("spark.master").startswith("local"):
        for setting, default in LOCAL_SETTINGS.items():
            builder = builder.config(setting, SparkContext.getSystemProperty(setting) or default)
    return builder.getOrCreate()


class DriverLog(LogStreamingServer):  # type: ignore[misc]
    """Spark's own takes the workers' lines on every interface."""

    def start(self, spark_host_address: str) -> None:
        address = SparkSession.active().conf.get("spark.driver.bindAddress", spark_host_address)
        server: Any = socketserver.ThreadingTCPServer((address, 0), WriteLogToStdout)
        server.is_active = True
        self.server, self.port = server, server.server_address[1]
        self.serve_thread = threading.Thread(target=server.serve_forever, daemon=True)
        self.serve_thread.start()


def run_script(settings: dict[str, Any], script: str) -> None:
    """Stands in for torchrun, which would listen on every interface to start this task's one process."""
    TorchDistributor._execute_command([sys.executable, script], log_streaming_client=settings["log_streaming_client"])


def distribute(workers: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` on so many workers at once, and returns the result of the first, which must host the store."""
    with patch.object(distributor, "LogStreamingServer", DriverLog):
        return TorchDistributor(workers, local_mode=False, use_gpu=False)._run(function, run_script, *arguments)
