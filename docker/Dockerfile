# From the repository's root:
#   docker build -f docker/Dockerfile --target cpu -t pleura:cpu .
#   docker build -f docker/Dockerfile --target cuda -t pleura:cuda .

FROM debian:bookworm-slim AS system
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl python3 \
    && rm -rf /var/lib/apt/lists/*

# Apart, so that the compiler, which one of MONAI Label's requirements needs, stays out of the images.
FROM system AS tools
RUN apt-get update && apt-get install -y --no-install-recommends g++ python3-dev python3-venv
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/src/constraints.txt
COPY constraints.txt pyproject.toml README.md LICENSE /src/
RUN python3 -m venv /opt/pleura && /opt/pleura/bin/pip install --upgrade pip
COPY lib /src/lib
COPY model /src/model

FROM tools AS cpu-packages
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN /opt/pleura/bin/pip install --index-url "$TORCH_INDEX" --no-deps torch torchvision
RUN /opt/pleura/bin/pip install "/src[reports,cluster]"

# PyPI's torch brings the CUDA libraries. The driver comes from the host.
FROM tools AS cuda-packages
RUN /opt/pleura/bin/pip install "/src[reports,cluster]"

FROM system AS server
RUN useradd --create-home --uid 1000 pleura && install -d -o pleura -g pleura /studies
# A folder that any user can write to, for those who run the image under their own id.
ENV PATH=/opt/pleura/bin:$PATH HOME=/tmp USER=pleura
USER 1000:1000
WORKDIR /studies
VOLUME /studies
EXPOSE 8000
# The one route that needs no login. With TLS the certificate is not made out to 127.0.0.1.
HEALTHCHECK --interval=30s --timeout=10s --start-period=2m \
    CMD curl -fsS --noproxy '*' http://127.0.0.1:8000/auth/ || curl -fsSk --noproxy '*' https://127.0.0.1:8000/auth/
ENTRYPOINT ["pleura"]
# Refuses to start until the studies folder has a login.
CMD ["serve", "--studies", "/studies", "--host", "0.0.0.0"]

FROM server AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=cuda-packages /opt/pleura /opt/pleura

FROM server AS cpu
COPY --from=cpu-packages /opt/pleura /opt/pleura
