# From the repository's root: docker build -f deploy/Dockerfile -t allroads:VERSION .
FROM python:3.11-slim-bookworm AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md ./
COPY policies policies
COPY router router
RUN python -m venv /opt/allroads \
    && /opt/allroads/bin/pip install --no-cache-dir --constraint constraints.txt ".[redis,otel]"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --no-create-home allroads \
    && install -d -o allroads -g allroads /data
COPY --from=build /opt/allroads /opt/allroads
COPY deploy/config /etc/allroads
ENV PATH=/opt/allroads/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1 ALLROADS_CONFIG=/etc/allroads/config.yaml
USER 10001:10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); assert c.getresponse().status == 200"]
ENTRYPOINT ["allroads"]
CMD ["serve", "--host", "0.0.0.0", "--port", "8000"]
