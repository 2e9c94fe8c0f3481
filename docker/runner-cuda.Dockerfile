# A runner for NVIDIA GPUs. Build from the repository's root.
ARG BASE=nvidia/cuda:12.6.3-cudnn-devel-ubuntu24.04
FROM ${BASE}

RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential ccache cmake git libseccomp2 ninja-build python3-dev python3-numpy python3-venv \
    && rm -rf /var/lib/apt/lists/*

# The runner keeps to a virtual environment of its own. Cases run in the interpreter that their environment names.
COPY requirements.txt /src/
RUN python3 -m venv /opt/allclose && /opt/allclose/bin/pip install --no-cache-dir -r /src/requirements.txt
COPY . /src
RUN /opt/allclose/bin/pip install --no-cache-dir --no-deps /src \
    && useradd --create-home allclose \
    && install -d -o allclose /data

USER allclose
ENV ALLCLOSE_HOME=/data
VOLUME /data
ENTRYPOINT ["/opt/allclose/bin/allclose"]
