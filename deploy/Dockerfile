# Build it at the top of a checkout: docker build -f deploy/Dockerfile -t teletensor:0.1.0 .
FROM python:3.13-slim AS build
# The package's extras, such as "formats,s3".
ARG EXTRAS=formats
COPY . /src
RUN python3 -m venv /opt/teletensor \
    && /opt/teletensor/bin/pip install --no-cache-dir "/src[${EXTRAS}]"

FROM python:3.13-slim
# A new volume takes its owner and mode from this folder.
RUN groupadd --gid 7531 teletensor \
    && useradd --uid 7531 --gid 7531 --home-dir /var/lib/teletensor --shell /usr/sbin/nologin teletensor \
    && install -d -o 7531 -g 7531 -m 700 /var/lib/teletensor
COPY --from=build /opt/teletensor /opt/teletensor
# These are in the environment so that `teletensor token` and `teletensor health` see them too.
# With a token file named, the server generates no token of its own, so its log holds none.
ENV PATH=/opt/teletensor/bin:$PATH \
    TELETENSOR_LISTEN=0.0.0.0:7531 \
    TELETENSOR_STATE_DIR=/var/lib/teletensor \
    TELETENSOR_TOKEN_FILE=/var/lib/teletensor/tokens.json
# A number, so that Kubernetes can tell that it is not root.
USER 7531:7531
VOLUME /var/lib/teletensor
EXPOSE 7531
# The server reads its checkpoints before it listens.
HEALTHCHECK --interval=30s --timeout=10s --start-period=10m CMD ["teletensor", "health"]
# With no shell in between, SIGTERM reaches the server.
ENTRYPOINT ["teletensor"]
CMD ["serve"]
