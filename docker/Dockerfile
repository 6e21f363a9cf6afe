# From the repository's root: docker build -f docker/Dockerfile --target cpu -t flawline .
FROM python:3.14-slim AS base
RUN useradd --uid 10001 --create-home flawline && install -d -o flawline /var/lib/flawline
WORKDIR /source
COPY . .
ENV FLAWLINE_SERVE_LISTEN=0.0.0.0:50051
ENV FLAWLINE_SERVE_METRICS=0.0.0.0:9464
ENV FLAWLINE_SERVE_LOG_JSON=1
ENV FLAWLINE_JOURNAL=/var/lib/flawline/journal
ENV FLAWLINE_CACHE=/var/lib/flawline/cache
EXPOSE 50051 9464
VOLUME /var/lib/flawline
# Building a TensorRT engine can take minutes.
HEALTHCHECK --interval=15s --timeout=5s --start-period=10m CMD ["flawline", "health"]
ENTRYPOINT ["flawline"]
# It needs FLAWLINE_SERVE_MODELS, and either TLS or FLAWLINE_SERVE_INSECURE=1.
CMD ["serve"]

# The wheels bring CUDA and TensorRT. Run with `--gpus all` on a host with a CUDA 13 driver.
FROM base AS gpu
RUN pip install --no-cache-dir --constraint constraints.txt ".[gpu]"
USER 10001
WORKDIR /var/lib/flawline

FROM base AS cpu
RUN pip install --no-cache-dir --constraint constraints.txt .
USER 10001
WORKDIR /var/lib/flawline
