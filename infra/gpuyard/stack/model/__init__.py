"""The plan and the Pulumi state as frozen data, with the derived names and the retention policy."""
