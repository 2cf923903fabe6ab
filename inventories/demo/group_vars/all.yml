---
# One small model that can call tools, on this machine, without root. Everything lands in the checkout's .demo.
vllm_home: "{{ inventory_dir | dirname | dirname }}/.demo"
vllm_user: "{{ lookup('ansible.builtin.pipe', 'id -un') }}"
vllm_supervisor: supervisord
vllm_environment:
  UV_COMPILE_BYTECODE: "0" # this server can write its own, and needs a fraction of it

demo_state: started
demo_device: "{{ 'gpu' if '/dev/nvidiactl' is exists else 'cpu' }}"

vllm_runtimes:
  gpu:
    wheel: vllm==0.34.0 # the kernels of later wheels need a newer driver than a Spark has
    args:
      gpu-memory-utilization: 0.5 # leaves room for a desktop
  # Upstream does not support this build. See docs/tutorials/no-gpu.md.
  cpu:
    source:
      archive: vllm==0.33.0
      sha256: f4c33c2503d52bb411146afa9618a4f48bed68912f617e6803ac8d76e4c74112
      # Without the dot, Ansible would read that folder as inventory, and run the script.
      patches: [.files/avx2-only.patch]
      build_script: .files/build_cpu.py
      build_packages: [torch==2.13.0, ninja, wheel]
      system_packages: [g++]
    # A CUDA build of torch asks for Triton, which vLLM would then try to use.
    overrides: ["triton; sys_platform == 'never'"]
    env:
      VLLM_TARGET_DEVICE: cpu
      VLLM_CPU_OMP_THREADS_BIND: nobind
      OMP_NUM_THREADS: "1"
      VLLM_ENABLE_V1_MULTIPROCESSING: "0" # the engine is its own worker, as on one GPU
      # The engine's own sockets stay on loopback too.
      VLLM_HOST_IP: 127.0.0.1
      GLOO_SOCKET_IFNAME: lo
    args:
      kv-cache-memory-bytes: 256M

vllm_services:
  demo:
    state: "{{ demo_state }}"
    runtime: "{{ demo_device }}"
    model: ibm-granite/granite-4.0-350m
    args:
      host: 127.0.0.1
      port: 8000
      max-model-len: 4096
      enforce-eager: true
      enable-auto-tool-choice: true
      tool-call-parser: hermes
