# The build image: cuwheels, with one stack's locked CUDA, gcc, Python and torch.
# From the repository's root: docker build --file docker/Dockerfile --tag cuwheels .
ARG BASE=ubuntu:24.04

FROM ${BASE} AS system
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates git python3-venv \
    && rm -r /var/lib/apt/lists/*
# So that every downloader trusts a CA that the base image adds.
ENV SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt

# Installs cuwheels, and sets aside in /installer the few files that decide the toolchain.
FROM system AS source
ARG STACK=torch2.12.0-cu133
ARG PYTHON=""
ARG RECIPES="xformers causal-conv1d flash-attn"
COPY . /source
WORKDIR /source
# It is editable at first, so that a lock that has to be made is installed with the others.
RUN python3 -m venv /opt/cuwheels \
    && /opt/cuwheels/bin/pip install --no-cache-dir --constraint constraints.txt --editable . \
    && /opt/cuwheels/bin/python docker/write_installer.py /installer "$STACK" "$PYTHON" $RECIPES \
    && /opt/cuwheels/bin/pip install --no-cache-dir --no-deps .

FROM system
ENV CUWHEELS_CACHE=/cuwheels/cache
# The large layer. It is kept for as long as /installer stays the same, and it is a single one
# because hard links cannot cross layers. Any user may add to its directories.
COPY --from=source /installer /installer
RUN python3 -m venv /tmp/venv \
    && /tmp/venv/bin/pip install --no-cache-dir --requirement /installer/requirements.txt \
    && /tmp/venv/bin/python -B /installer/install_toolchain.py \
    && rm -r /tmp/venv

COPY --from=source /opt/cuwheels /opt/cuwheels
COPY docker/entrypoint /usr/local/bin/cuwheels-entrypoint
ARG STACK=torch2.12.0-cu133
ARG PYTHON=""
ARG RECIPES="xformers causal-conv1d flash-attn"
ENV CUWHEELS_STACK=${STACK} \
    CUDA_HOME=/cuwheels/cuda \
    HOME=/home/cuwheels \
    PATH=/cuwheels/cuda/bin:/cuwheels/python/bin:${PATH}:/cuwheels/tools/bin
# Login shells, as over ssh, start without those variables.
RUN ln -s /opt/cuwheels/bin/cuwheels /usr/local/bin/ \
    && export -p | grep -E '^export (CUWHEELS_.*|CUDA_HOME|PATH)=' >/etc/profile.d/cuwheels.sh \
    && mkdir --mode=777 "$HOME" /out \
    && ln -s /out "$HOME/dist" \
    && umask 0 \
    && cuwheels fetch $RECIPES ${PYTHON:+--python "$PYTHON"} --runner image
WORKDIR /home/cuwheels
LABEL org.opencontainers.image.title="cuwheels build image"
ENTRYPOINT ["cuwheels-entrypoint"]
