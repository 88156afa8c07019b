FROM python:3.11-slim AS build
WORKDIR /src
RUN python -m venv /opt/pilothouse
COPY requirements.txt ./
RUN /opt/pilothouse/bin/pip install --no-cache-dir --no-deps --requirement requirements.txt
COPY . ./
RUN /opt/pilothouse/bin/pip wheel --no-cache-dir --no-deps --wheel-dir dist .
RUN /opt/pilothouse/bin/pip install --no-cache-dir --no-deps dist/pilothouse-*.whl && /opt/pilothouse/bin/pip check

# pip has compiled every module, and nothing is written at run time: the root file system can be read-only.
FROM python:3.11-slim
COPY --from=build /opt/pilothouse /opt/pilothouse
ENV PATH=/opt/pilothouse/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
ENTRYPOINT ["pilothouse"]
CMD ["help"]
