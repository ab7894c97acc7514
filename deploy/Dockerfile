# From the repository's root: docker build -f deploy/Dockerfile -t postroom .
FROM python:3.13-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/postroom && /opt/postroom/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.13-slim
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin postroom
COPY --from=build /opt/postroom /opt/postroom
ENV PATH=/opt/postroom/bin:$PATH PYTHONUNBUFFERED=1 POSTROOM_HOST=0.0.0.0
# Kubernetes needs a numeric user to verify runAsNonRoot.
USER 10001
EXPOSE 2525 2526 8080 8081 9464
HEALTHCHECK --interval=10s --start-period=30s CMD ["python", "-c", "import os, urllib.request; urllib.request.urlopen('http://127.0.0.1:%s/readyz' % os.environ.get('POSTROOM_METRICS_PORT', 9464))"]
ENTRYPOINT ["postroom"]
CMD ["run", "all"]
