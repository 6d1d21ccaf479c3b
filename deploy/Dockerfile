# One image for Dataflow's workers and for the Flex Template's launcher. Build it from the project's root.
ARG PYTHON=3.12
# As in constraints.txt.
ARG BEAM=2.78.0

FROM apache/beam_python${PYTHON}_sdk:${BEAM} AS beam
FROM gcr.io/dataflow-templates-base/python312-template-launcher-base:latest AS launcher

# A slim base, because a template's launch has 12 minutes, and pulling the image counts.
FROM python:${PYTHON}-slim
COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY --from=launcher /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY cli cli
COPY core core
COPY loaders loaders
COPY pipelines pipelines
COPY sources sources
COPY transforms transforms
# A job carries pickles from its launcher to the workers, so both install the pinned versions.
RUN pip install --no-cache-dir --constraint constraints.txt ".[dataflow]" && pip check

WORKDIR /template
COPY cli/flex_template.py main.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/main.py

# The name that this image is pushed under, so that the launcher gives its workers the same one.
ARG IMAGE
ENV VOXELBEAM_IMAGE=${IMAGE}

# Workers start here. Dataflow starts the launcher by its own path.
ENTRYPOINT ["/opt/apache/beam/boot"]
