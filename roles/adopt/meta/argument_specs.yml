---
argument_specs:
  main:
    short_description: Write the servers that were started by hand into the host's inventory file
    description:
      - It changes nothing on the node. It reads each server's command line and environment like a paste, and adds the
        digest of its image or the version of its vLLM, and the commit of its model.
      - What was installed or patched inside a running container is not in its image. A server under Podman or
        Kubernetes is found without its image. If the host's `vllm_services` is in a group or the inventory file, the
        services are printed and not written.
      - >-
        Of a Python environment it takes the versions of vLLM, transformers and FlashInfer, and the other packages are
        resolved anew. Secrets become references to vault variables, which you then define. Without root it sees only
        your own processes.
    options: {}
