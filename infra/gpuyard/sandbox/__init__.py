"""A throwaway local cloud: a real Kubernetes control plane and real operators, with a stand-in for Google Cloud."""
