"""Storage in HDFS, reached over WebHDFS."""

from ecmr_agent.storage.hdfs.files import HdfsStorage

__all__ = ["HdfsStorage"]
