# The server and the scheduler. Build from the repository's root.
FROM python:3.12-slim

RUN apt-get update \
    && apt-get install -y --no-install-recommends git openssh-client \
    && rm -rf /var/lib/apt/lists/*

COPY requirements.txt /src/
RUN pip install --no-cache-dir -r /src/requirements.txt
COPY . /src
RUN pip install --no-cache-dir --no-deps /src \
    && useradd --create-home allclose \
    && install -d -o allclose /data

USER allclose
ENV ALLCLOSE_HOME=/data
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["allclose"]
CMD ["serve", "--host", "0.0.0.0"]
