#!/bin/sh
printf "%s\n" "$GPUYARD_SSH_PASSWORD"
