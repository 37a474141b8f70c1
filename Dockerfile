# DEVICE is cuda or cpu. docs/deployment.md lists the other build arguments.
ARG DEVICE=cuda

# The CUDA version follows the one that the pinned torch is built for.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04 AS toolchain-cuda
# A build sees no GPU, so "native" cannot work; llama.cpp then covers every card from the T4 on.
ENV LLAMA_TARGET="-DGGML_CUDA=ON -DGGML_CUDA_NCCL=OFF -DGGML_NATIVE=OFF"

FROM ubuntu:24.04 AS toolchain-cpu
ENV LLAMA_TARGET="-DGGML_NATIVE=ON"
ARG TORCH_BACKEND=cpu
ENV TORCH_SOURCE=${TORCH_BACKEND:+--torch-backend=$TORCH_BACKEND}

# hadolint ignore=DL3006
FROM toolchain-${DEVICE} AS toolchain
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends build-essential ca-certificates git python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/tools \
    && /opt/tools/bin/pip install --no-cache-dir uv==0.14.0 \
    && python3 -m venv --without-pip /opt/venv
ENV PATH=/opt/tools/bin:$PATH UV_PYTHON=/opt/venv/bin/python UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /src

# The slow stage. It is built again only when these two files or its arguments change.
FROM toolchain AS llama
ARG GGUF=1
ARG LLAMA_CMAKE_ARGS=""
COPY constraints.txt tools/llama-trim.cmake ./
# Without CXXFLAGS, GCC miscompiles llama.cpp's AMX kernels.
RUN mkdir /wheels && if [ "$GGUF" = 1 ]; then \
        CXXFLAGS="-fno-tree-dse -fno-dse" \
        CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=/src/llama-trim.cmake $LLAMA_TARGET $LLAMA_CMAKE_ARGS" \
        pip wheel --no-cache-dir --no-deps -c constraints.txt -w /wheels llama-cpp-python; \
    fi

FROM toolchain AS dependencies
COPY --from=llama /wheels /wheels
COPY pyproject.toml constraints.txt ./
RUN find /wheels -name '*.whl' > wheels.txt \
    && uv pip install ${TORCH_SOURCE:+"$TORCH_SOURCE"} -c constraints.txt -r pyproject.toml -r wheels.txt

FROM toolchain AS project
COPY . .
RUN uv pip install --no-deps --prefix /project .

FROM nvidia/cuda:13.0.2-base-ubuntu24.04 AS system-cuda
# Triton compiles its launchers with gcc at run time. llama.cpp uses the cuBLAS that comes with torch.
ENV SYSTEM_PACKAGES="gcc libc6-dev python3-dev"
RUN echo /opt/venv/lib/python3.12/site-packages/nvidia/cu13/lib > /etc/ld.so.conf.d/torch-cuda.conf

FROM ubuntu:24.04 AS system-cpu
ENV SYSTEM_PACKAGES=""

# hadolint ignore=DL3006
FROM system-${DEVICE}
# hadolint ignore=DL3008,SC2086
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libgomp1 python3 $SYSTEM_PACKAGES \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --non-unique --create-home papagan \
    && install -d -o 1000 -g 1000 /cache/hub /cache/kernels /models
COPY --from=dependencies /opt/venv /opt/venv
RUN ldconfig
COPY --from=project /project /opt/venv

ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    HF_HOME=/cache/hub \
    HF_HUB_DISABLE_TELEMETRY=1 \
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
