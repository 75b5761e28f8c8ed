// Appended to a real bundle of onnxruntime-web. The first element of the first input chooses a fault.
{
  const create = ort.InferenceSession.create.bind(ort.InferenceSession);
  let runsFail = false, loadsFail = false;
  const faults = {
    101: () => ort.env.webgpu.device.createBuffer({ size: 4, usage: 0 }),
    102: () => { for (;;); },
    103: () => ort.env.webgpu.device.destroy(),
    104: () => { runsFail = true; },
    105: () => { loadsFail = true; throw new Error("planted error"); },
    106: () => new Promise(() => setTimeout(() => { throw new WebAssembly.RuntimeError("unreachable"); })),
  };
  ort.InferenceSession.create = async (...parameters) => {
    if (loadsFail) throw new Error("poisoned");
    const session = await create(...parameters), run = session.run.bind(session);
    session.run = async (feed) => {
      if (runsFail) throw new Error("poisoned");
      const results = await run(feed);
      await faults[Object.values(feed)[0].data[0]]?.();
      return results;
    };
    return session;
  };
}
