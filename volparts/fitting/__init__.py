"""From the CRF's detections to posed volumes: look-up, refinement, rescoring, contact, relations and metres."""
