"""Published experiments, run again and judged by rules that were fixed beforehand."""
