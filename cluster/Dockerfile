# One image for the head and the workers. From a checkout:
#   docker build -f cluster/Dockerfile -t unidist:cpu .
#   docker build -f cluster/Dockerfile -t unidist:cuda --build-arg ENVIRONMENT=cluster/environment-cuda.yml .
FROM python:3.12-slim-bookworm

# KubeRay's probes use wget, and the cluster launcher ssh and rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

ARG ENVIRONMENT=environment.yml
COPY ${ENVIRONMENT} /build/environment.yml
COPY scripts/create_environment.py /build/
# The machine that builds needs no GPU; CUDA's libraries come with the environment.
RUN pip install --no-cache-dir py-rattler==0.30.0 pyyaml==6.0.3 \
    && CONDA_OVERRIDE_CUDA=12.9 python /build/create_environment.py /build/environment.yml /opt/unidist \
    && rm -rf /root/.cache

COPY pyproject.toml constraints.txt README.md LICENSE /build/
COPY unidist /build/unidist
RUN /opt/unidist/bin/python -m pip install --no-cache-dir -c /build/constraints.txt "/build[train]" && rm -rf /build

# Ray's launchers start login shells, which set PATH anew.
RUN echo 'export PATH=/opt/unidist/bin:$PATH' > /etc/profile.d/unidist.sh \
    && useradd --create-home --uid 1000 --shell /bin/bash ray \
    && install -d -o ray /home/ray/.ray
# `ray up` puts the token under the HOME that the image states.
ENV HOME=/home/ray \
    PATH=/opt/unidist/bin:$PATH \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/ray

COPY --chown=1000 scripts/compile_kernels.py .
RUN python compile_kernels.py && rm compile_kernels.py
