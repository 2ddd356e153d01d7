# The system under the container runner. cuwheels builds this image itself when it first needs it.
#
# It adds no toolchain. The stack's locked one (CUDA 13.3 by default) is mounted read-only under
# /cuwheels, at the same paths as in the sandbox, so one image serves every stack and both runners
# give the same bytes. A base needs only /bin/sh, env, libstdc++ and glibc 2.28 or later.
ARG BASE=ubuntu:24.04
FROM ${BASE}
LABEL org.opencontainers.image.title="cuwheels build environment"
WORKDIR /cuwheels/work
