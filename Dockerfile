ARG PYTHON_IMAGE=python:3.11-slim

FROM ${PYTHON_IMAGE} AS build
COPY . /source
# pip compiles the modules now, since nothing can be written once the container runs.
RUN python -m venv /opt/steadyrun && /opt/steadyrun/bin/pip install --no-cache-dir /source

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/steadyrun /opt/steadyrun
ENV PATH=/opt/steadyrun/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
RUN useradd --uid 65532 --user-group --no-create-home --home-dir /tmp steadyrun
USER 65532:65532
WORKDIR /tmp
ENTRYPOINT ["steadyrun"]
CMD ["--help"]
