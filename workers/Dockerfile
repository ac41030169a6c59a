# The image of every Stepwell service: worker, dispatcher, Flower and server.
# Build it from the repository's root: docker build -f workers/Dockerfile .

FROM python:3.12-slim AS build
RUN python -m venv /opt/stepwell
COPY . /source
ARG EXTRAS=server
RUN /opt/stepwell/bin/pip install --no-cache-dir \
    --constraint /source/constraints.txt "/source[${EXTRAS}]"

FROM python:3.12-slim
RUN useradd --uid 10001 --create-home stepwell
COPY --from=build /opt/stepwell /opt/stepwell
ENV PATH=/opt/stepwell/bin:$PATH PYTHONUNBUFFERED=1
# Mount or copy the project here: its settings and its agents' code.
WORKDIR /project
USER 10001
CMD ["stepwell", "worker"]
