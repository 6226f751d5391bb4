# A Spark master, two workers and JupyterLab. See docs/deployment.md.
x-node: &node
  build: .
  init: true

x-worker: &worker
  <<: *node
  depends_on: [master]
  command: >-
    spark-class org.apache.spark.deploy.worker.Worker spark://master:7077
    --cores 1 --memory 2g --work-dir /tmp/spark-work

services:
  master:
    <<: *node
    hostname: master
    environment:
      SPARK_MASTER_OPTS: -Dspark.master.rest.enabled=false
    command: spark-class org.apache.spark.deploy.master.Master --host master --port 7077
    ports:
      - 127.0.0.1:8080:8080

  worker-1: *worker
  worker-2: *worker

  lab:
    <<: *node
    hostname: lab
    depends_on: [master]
    environment:
      PYSPARK_SUBMIT_ARGS: --master spark://master:7077 --conf spark.driver.host=lab pyspark-shell
    # Jupyter makes up a token and prints it.
    command: jupyter lab --ip 0.0.0.0 --port 8888 --no-browser notebooks
    ports:
      - 127.0.0.1:8888:8888
      - 127.0.0.1:4040:4040
