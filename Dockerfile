# Any Debian or Ubuntu whose python3 is 3.10 to 3.14, such as python:3.12-slim-bookworm. It needs no CUDA: the wheels
# in the lock file bring the libraries that torch loads, and the NVIDIA Container Toolkit brings the driver.
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}

# Triton and torch.compile build small modules at run time, so they need a compiler and Python.h.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
      ca-certificates g++ git python3-dev python3-venv \
 && rm -rf /var/lib/apt/lists/*

# 13.0, or 12.8 for drivers older than 580 and for the V100.
ARG CUDA=13.0
COPY locks/cuda${CUDA}.txt /opt/gpu-repro/locks/
RUN python3 -m venv /opt/venv \
 && /opt/venv/bin/pip install --no-cache-dir --no-deps --require-hashes \
      --requirement /opt/gpu-repro/locks/cuda${CUDA}.txt

# The tool has its own environment, so that it and a project's requirements cannot break each other.
COPY locks/tool.txt /opt/gpu-repro/locks/
RUN python3 -m venv --without-pip /opt/gpu-repro/venv \
 && /opt/venv/bin/pip --python /opt/gpu-repro/venv/bin/python install --no-cache-dir --no-deps --require-hashes \
      --requirement /opt/gpu-repro/locks/tool.txt
COPY schemas /opt/gpu-repro/schemas
COPY runner/gpu_repro /opt/gpu-repro/runner/gpu_repro
RUN cd /opt/gpu-repro \
 && chmod -R a+rX runner schemas \
 && install -m 755 runner/gpu_repro/execute/backends/container/entrypoint.sh /usr/local/bin/gpu-repro \
 && echo /opt/gpu-repro/runner > "$(echo venv/lib/python3*/site-packages)/gpu_repro.pth" \
 && venv/bin/python -m compileall -q runner \
 && install -d -m 1777 /home/user

# No determinism variable belongs here: as-written runs must see what the script's author sees.
# USER and HOME let torch work under a UID that has no entry in /etc/passwd.
ARG NAME=gpu-repro
ENV PATH=/opt/venv/bin:${PATH} \
    HOME=/home/user \
    USER=user \
    LANG=C.UTF-8 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    GPU_REPRO_INSIDE=${NAME}
LABEL org.opencontainers.image.title=gpu-repro
WORKDIR /work
ENTRYPOINT ["gpu-repro"]
CMD ["--help"]
