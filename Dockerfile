FROM python:3.11.14-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml README.md .constraints.txt ./
COPY service service
RUN python -m venv /opt/betahat && /opt/betahat/bin/pip install --no-cache-dir --constraint .constraints.txt '.[formats,plots,redis]'

FROM python:3.11.14-slim-bookworm
COPY --from=build /opt/betahat /opt/betahat
ENV PATH=/opt/betahat/bin:$PATH
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=10s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["betahat", "serve", "--host", "0.0.0.0"]
