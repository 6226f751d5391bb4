# One image for the master, the workers and JupyterLab, so that Python and Spark agree.
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-17-jre-headless procps \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /src/
COPY sparkjoins /src/sparkjoins
RUN pip install --no-cache-dir "/src[lab]"
ENV SPARK_HOME=/usr/local/lib/python3.11/site-packages/pyspark

RUN useradd --create-home spark
USER spark
WORKDIR /home/spark
COPY --chown=spark examples examples
COPY --chown=spark notebooks notebooks
