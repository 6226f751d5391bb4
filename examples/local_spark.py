"""A quiet SparkContext for the examples: local, unless spark-submit names a master."""

import os
import sys

from pyspark import SparkConf, SparkContext


def start(name):
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    conf = SparkConf().setAppName(name).set("spark.ui.showConsoleProgress", "false")
    sc = SparkContext.getOrCreate(conf)
    sc.setLogLevel("ERROR")
    return sc
