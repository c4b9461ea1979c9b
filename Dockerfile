# The tested versions of trainshed's libraries: docker build -t trainshed .
# torch's wheels carry CUDA, and the NVIDIA Container Toolkit adds the machine's driver.
FROM python:3.11-slim-bookworm

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /opt/trainshed

# LightGBM's wheel needs the system's OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*

# A layer of its own, since torch is most of the image.
COPY constraints.txt ./
RUN python -m pip install --constraint constraints.txt torch

ARG EXTRAS=export,fraud,s3,tensorboard,vision
COPY pyproject.toml README.md ./
COPY conf conf
COPY src src
RUN python -m pip install --constraint constraints.txt ".${EXTRAS:+[$EXTRAS]}"

WORKDIR /workspace
ENTRYPOINT ["trainshed"]
CMD ["--help"]
