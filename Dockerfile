# Serves one ONNX export from the small install, as a user without root. From this folder:
#
#   docker build --build-arg EXPORT=exports/reviews --tag reviews .
#   docker run --env SPEBERT_API_KEY --publish 8080:8080 reviews
#
# Arguments after the image's name are further flags of `spebert serve`.
FROM python:3.11-slim

COPY requirements.lock /source/requirements.lock
COPY serving /source/serving
COPY spebert_tf /source/spebert_tf
RUN pip install --no-cache-dir --constraint /source/requirements.lock /source/serving \
    && rm -r /source

ARG EXPORT=exports/model
# An export is as private as the file that it was trained on, so its new owner must be the user.
COPY --chown=10001:10001 ${EXPORT} /model

USER 10001:10001
ENV HOME=/tmp
EXPOSE 8080
HEALTHCHECK CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]
ENTRYPOINT ["spebert", "serve", "--model_dir=/model", "--host=0.0.0.0", "--port=8080"]
