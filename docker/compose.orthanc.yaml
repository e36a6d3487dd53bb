# Added to compose.yaml: an archive that `pleura import` pulls from and `pleura export` stores to.
services:
  orthanc:
    image: orthancteam/orthanc
    environment:
      DICOM_WEB_PLUGIN_ENABLED: "true"
      ORTHANC__AUTHENTICATION_ENABLED: "true"
      ORTHANC__REGISTERED_USERS: '{"pleura": "${ORTHANC_PASSWORD:?Set ORTHANC_PASSWORD}"}'
      # DICOM's own port takes no login.
      ORTHANC__DICOM_SERVER_ENABLED: "false"
    ports:
      - 127.0.0.1:8042:8042
    volumes:
      - orthanc:/var/lib/orthanc/db
    restart: unless-stopped

volumes:
  orthanc:
