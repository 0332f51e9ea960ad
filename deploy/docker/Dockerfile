# Two images, from the same packages that deploy/make-debs gives. In the repository's root:
#
#   docker build -f deploy/docker/Dockerfile --target worker -t shimmer-worker .
#   docker build -f deploy/docker/Dockerfile -t shimmer .

FROM debian:12-slim AS build
WORKDIR /src
COPY deploy/install-deps deploy/
RUN deploy/install-deps
COPY . .
RUN deploy/make-debs /packages

FROM debian:12-slim AS worker
# A fixed id, so that volumes stay the user's own from one image to the next.
RUN groupadd --gid 7575 shimmer \
    && useradd --uid 7575 --gid shimmer --home-dir /var/lib/shimmer --no-create-home shimmer
# A new volume takes the owner of the folder that it is mounted on.
RUN --mount=from=build,source=/packages,target=/packages \
    apt-get update \
    && apt-get install --yes --no-install-recommends /packages/shimmer-worker_*.deb \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o shimmer -g shimmer -m 700 /key
USER shimmer
ENV SHIMMER_HOME=/var/lib/shimmer-worker
EXPOSE 7575
ENTRYPOINT ["shimmer-worker", "--listen", "0.0.0.0:7575"]

FROM worker AS shimmer
USER root
RUN --mount=from=build,source=/packages,target=/packages \
    apt-get update \
    && apt-get install --yes --no-install-recommends /packages/shimmer_*.deb \
    && rm -rf /var/lib/apt/lists/*
USER shimmer
ENV SHIMMER_HOME=/var/lib/shimmer
EXPOSE 8080
ENTRYPOINT ["shimmer"]
CMD ["--help"]
