# docs/deployment.md lists the build arguments.
ARG DEVICE=cuda
ARG GGUF=0
ARG CPU_BASE=debian:12-slim

# The CUDA version follows the one that the pinned torch is built for.
FROM nvidia/cuda:13.0.2-base-ubuntu24.04 AS system-cuda
# Triton compiles its launchers with gcc at run time. llama.cpp uses the cuBLAS that comes with torch.
ENV SYSTEM_PACKAGES="gcc libc6-dev python3-dev"
RUN echo /opt/venv/lib/python3.12/site-packages/nvidia/cu13/lib > /etc/ld.so.conf.d/torch-cuda.conf

# hadolint ignore=DL3006
FROM ${CPU_BASE} AS system-cpu
ARG TORCH_BACKEND=cpu
ENV SYSTEM_PACKAGES="" TORCH_SOURCE=${TORCH_BACKEND:+--torch-backend=$TORCH_BACKEND}

# hadolint ignore=DL3006
FROM system-${DEVICE} AS system
# hadolint ignore=DL3008,SC2086
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgomp1 python3 python3-venv $SYSTEM_PACKAGES \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --non-unique --create-home papagan \
    && install -d -o 1000 -g 1000 /cache /cache/hub /cache/kernels /models

FROM system AS installer
RUN python3 -m venv /opt/tools \
    && /opt/tools/bin/pip install --no-cache-dir uv==0.14.0 \
    && python3 -m venv --without-pip /opt/venv \
    && mkdir /wheels
ENV PATH=/opt/tools/bin:$PATH UV_PYTHON=/opt/venv/bin/python UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /src

# llama.cpp, only with GGUF=1. Without it, no compiler's image is even pulled.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04 AS compiler-cuda
# A build sees no GPU, so "native" cannot work; llama.cpp then covers every card from the T4 on.
ENV LLAMA_TARGET="-DGGML_CUDA=ON -DGGML_CUDA_NCCL=OFF -DGGML_NATIVE=OFF"

FROM system-cpu AS compiler-cpu
ENV LLAMA_TARGET="-DGGML_NATIVE=ON"

# hadolint ignore=DL3006
FROM compiler-${DEVICE} AS wheels-1
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential ca-certificates git python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/tools
ARG LLAMA_CMAKE_ARGS=""
COPY constraints.txt tools/llama-trim.cmake /src/
# Without CXXFLAGS, GCC miscompiles llama.cpp's AMX kernels.
RUN CXXFLAGS="-fno-tree-dse -fno-dse" \
    CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=/src/llama-trim.cmake $LLAMA_TARGET $LLAMA_CMAKE_ARGS" \
    /opt/tools/bin/pip wheel --no-cache-dir --no-deps -c /src/constraints.txt -w /wheels llama-cpp-python

FROM installer AS wheels-0

# hadolint ignore=DL3006
FROM wheels-${GGUF} AS wheels

FROM installer AS dependencies
COPY --from=wheels /wheels /wheels
COPY pyproject.toml constraints.txt ./
RUN find /wheels -name '*.whl' > wheels.txt \
    && uv pip install ${TORCH_SOURCE:+"$TORCH_SOURCE"} -c constraints.txt -r pyproject.toml -r wheels.txt

FROM installer AS project
COPY . .
RUN uv pip install --no-deps --prefix /project .

FROM system
COPY --from=dependencies /opt/venv /opt/venv
RUN ldconfig
COPY --from=project /project /opt/venv

# Everything that the server writes goes to /cache or /tmp, so the root can be read-only.
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    HF_HOME=/cache/hub \
    HF_HUB_DISABLE_TELEMETRY=1 \
    PAPAGAN_CACHE=/cache \
    TRITON_CACHE_DIR=/cache/kernels/triton \
    CUDA_CACHE_PATH=/cache/kernels/cuda \
    PAPAGAN_MODEL=papagan-1.3b \
    PAPAGAN_HOST=0.0.0.0 \
    PAPAGAN_PORT=8000
USER 1000:1000
WORKDIR /models
EXPOSE 8000
# The start period allows for the first download. It ends with the first good answer.
HEALTHCHECK --interval=15s --timeout=5s --start-period=60m \
    CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['PAPAGAN_PORT'])); c.request('GET', '/health'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["papagan"]
CMD ["serve"]
