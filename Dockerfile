# docker build -t clickloop .
# docker build -t clickloop:cuda --target cuda .
ARG BASE=python:3.14-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=/opt/clickloop/bin:$PATH
WORKDIR /src
RUN python -m venv /opt/clickloop

# The dependencies come first, so that a change of code does not fetch them again.
COPY pyproject.toml requirements.lock ./
# An index of CPU-only PyTorch builds leaves out the CUDA libraries.
ARG TORCH_INDEX=
RUN if [ -n "$TORCH_INDEX" ]; then \
        pip install --no-deps --index-url "$TORCH_INDEX" -c requirements.lock torch; \
    fi
RUN python -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
print(*p["dependencies"], *p["optional-dependencies"]["s3"], sep="\n")' > needed.txt \
    && pip install -c requirements.lock -r needed.txt
COPY . .
RUN pip install --no-deps .

FROM ${BASE} AS runtime
# LightGBM needs OpenMP.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /data clickloop \
    && install -d -o clickloop -g clickloop /data
COPY --from=build /opt/clickloop /opt/clickloop
ENV PATH=/opt/clickloop/bin:$PATH PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1 \
    HOME=/data CLICKLOOP_HOME=/data
WORKDIR /data
VOLUME /data
CMD ["clickloop", "--help"]

FROM runtime AS cuda
# PyTorch brings CUDA, and the host brings the driver. Triton compiles its launchers with gcc.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001

FROM runtime AS cpu
ENV CLICKLOOP_TRAIN__DEVICE=cpu
USER 10001:10001
