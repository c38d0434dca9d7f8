# From the repository's root:
#   docker build -f deploy/Dockerfile --target cpu -t veristream:cpu .
#   docker build -f deploy/Dockerfile --target gpu -t veristream:gpu .

FROM python:3.11-slim-bookworm AS install
# An index of PyTorch's CPU-only wheels keeps the CUDA libraries out of the CPU image.
ARG PIP_EXTRA_INDEX_URL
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
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir -c constraints.txt .

FROM python:3.11-slim-bookworm AS base
RUN useradd --uid 10001 --create-home veristream
COPY --from=install /opt/venv /opt/venv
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
RUN python -c "from veristream.models.claims.models import ClaimModels; ClaimModels().prepare()" && rm -r hub
# So that a volume for the page's queue starts with this owner.
RUN mkdir queue

# Loading the model once downloads and prepares it, so a container needs no download.

FROM base AS gpu
# PyTorch's wheels bring the CUDA libraries, and NVIDIA's container runtime brings the driver.
RUN python -c "from veristream.models.classifier import Classifier; Classifier.load(engine='reference')"
ENV HF_HUB_OFFLINE=1 VERISTREAM_ENGINE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64

FROM base AS cpu
RUN python -c "from veristream.models.classifier import Classifier; Classifier.load()"
ENV HF_HUB_OFFLINE=1
