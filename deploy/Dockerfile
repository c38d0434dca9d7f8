# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu -t veristream:cpu .
#   docker build -f deploy/Dockerfile --target gpu -t veristream:gpu .
#   docker build -f deploy/Dockerfile --target full -t veristream:full .

FROM python:3.14-slim-trixie AS source
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY api api
COPY cli cli
COPY examples examples
COPY models models
COPY moderation moderation
COPY pipeline pipeline
COPY sources sources
COPY stream stream
COPY training training

FROM source AS with-torch
# An index of PyTorch's CPU-only wheels spares the CUDA libraries, unless the target is `gpu`.
ARG PIP_EXTRA_INDEX_URL
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir -c constraints.txt .

FROM source AS without-torch
COPY deploy/install-for-serving deploy/not-for-serving.txt deploy/
# hadolint ignore=DL3013
RUN pip install --no-cache-dir uv && UV_NO_CACHE=1 deploy/install-for-serving /opt/venv

FROM python:3.14-slim-trixie AS base
RUN useradd --uid 10001 --create-home veristream
ENV PATH=/opt/venv/bin:$PATH \
    HF_HOME=/home/veristream/hub \
    VERISTREAM_CACHE=/home/veristream/cache \
    VERISTREAM_HTTP=0.0.0.0:9464
USER 10001
WORKDIR /home/veristream
EXPOSE 9464
HEALTHCHECK --start-period=120s \
    CMD ["python", "-c", "from urllib.request import *; build_opener(ProxyHandler({})).open('http://127.0.0.1:9464/healthz')"]
ENTRYPOINT ["veristream"]
CMD ["worker"]
# So that a volume for the page's queue starts with this owner.
RUN mkdir queue

FROM base AS gpu
# PyTorch's wheels bring the CUDA libraries, and NVIDIA's container runtime brings the driver.
COPY --from=with-torch /opt/venv /opt/venv
RUN python -c "from veristream.models.classifier import Classifier; Classifier.load(engine='reference')" \
    && python -c "from veristream.models.claims.models import ClaimModels; ClaimModels(engine='cuda').prepare()"
ENV HF_HUB_OFFLINE=1 VERISTREAM_ENGINE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM base AS full
COPY --from=with-torch /opt/venv /opt/venv
RUN veristream prepare cache && rm -r hub
ENV HF_HUB_OFFLINE=1

FROM base AS cpu
COPY --from=without-torch /opt/venv /opt/venv
COPY --from=full --chown=10001 /home/veristream/cache cache
