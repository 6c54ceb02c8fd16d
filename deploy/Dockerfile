# Build from the repository's root: docker build -f deploy/Dockerfile --target api|worker|runner .

FROM python:3.11-slim-bookworm AS wheel
WORKDIR /source
COPY LICENSE README.md pyproject.toml ./
COPY services services
COPY shared shared
COPY workers workers
RUN pip wheel --no-deps --wheel-dir /wheel .

FROM python:3.11-slim-bookworm AS base
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /var/lib/packhouse packhouse \
    && install -d -o packhouse -g packhouse /var/lib/packhouse /var/cache/packhouse
COPY requirements.lock /etc/packhouse/requirements.lock
ENV PIP_CONSTRAINT=/etc/packhouse/requirements.lock \
    PIP_NO_CACHE_DIR=1 \
    PYTHONUNBUFFERED=1 \
    HOME=/var/lib/packhouse \
    PACKHOUSE_DATA_DIR=/var/lib/packhouse/data \
    PACKHOUSE_CACHE_DIR=/var/cache/packhouse/builds \
    HF_HOME=/var/cache/packhouse/huggingface
WORKDIR /var/lib/packhouse
ENTRYPOINT ["packhouse"]

FROM base AS api
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install "$(ls /wheel/*.whl)[server]"
USER 10001:10001
EXPOSE 8400
CMD ["serve", "--host", "0.0.0.0", "--port", "8400"]

FROM base AS worker
# Conversion needs no GPU, and PyPI's torch brings several GB of CUDA.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-deps --index-url "$TORCH_INDEX" torch
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install "$(ls /wheel/*.whl)[all]"
RUN python -m packhouse_workers.formats.litert.environment
USER 10001:10001
CMD ["worker"]

FROM base AS runner
# torch.compile builds its kernels as it runs.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ && rm -rf /var/lib/apt/lists/*
# CUDA 12.6 covers V100 to H200. Blackwell needs cu130, which needs driver 580 and drops V100.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cu126
RUN pip install --no-deps --index-url "$TORCH_INDEX" torch
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install "$(ls /wheel/*.whl)[all]"
USER 10001:10001
CMD ["runner"]
