"""What users run around training: checking, planning, evaluating, explaining, reporting and comparing."""
