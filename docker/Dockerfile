# From the repository's root: docker build -f docker/Dockerfile --target cpu -t distrf:cpu .
# BASE_IMAGE is any Debian-like image with Python 3.11 or later. CUDA's libraries come as wheels.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE} AS base
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1 \
    DISTRF_CACHE_DIR=/var/cache/distrf CUPY_CACHE_DIR=/var/cache/distrf/cupy
# These folders are open to any user, so that a container may run as the owner of mounted files.
RUN useradd --uid 1000 --create-home distrf \
    && install -d -m 1777 /data /var/cache/distrf /var/lib/distrf
# An empty package brings in the dependencies, in a layer that outlives changes to the code.
WORKDIR /src
COPY pyproject.toml LICENSE ./
RUN mkdir distrf && touch README.md distrf/__init__.py && echo '__version__ = "0"' >distrf/_version.py
ARG EXTRAS=dashboard,plot,s3,tune
RUN pip install ".${EXTRAS:+[$EXTRAS]}"

FROM base AS wheel
COPY README.md ./
COPY distrf distrf
RUN rm -rf build *.egg-info && pip wheel --no-deps --wheel-dir /wheel .

FROM base AS cpu
COPY --from=wheel /wheel /wheel
RUN pip install --no-deps /wheel/*.whl
COPY scheduler /etc/distrf/scheduler
COPY workers /etc/distrf/workers
USER 1000
WORKDIR /data
CMD ["distrf", "--help"]

FROM base AS cuda
ARG CUDA=cuda13
RUN pip install ".[${CUDA}]"
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=wheel /wheel /wheel
RUN pip install --no-deps /wheel/*.whl
COPY scheduler /etc/distrf/scheduler
COPY workers /etc/distrf/workers
USER 1000
WORKDIR /data
CMD ["distrf", "--help"]
