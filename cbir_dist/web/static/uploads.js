// The files that were searched for. The server keeps none, so a refined search sends its file again.
// The last few stay in the browser's own storage, so that a reload finds them.

const KEPT = 10;
const KEPT_MILLISECONDS = 24 * 3600 * 1000;

const inMemory = new Map();

const done = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

/** Run `use` on the stored files, less the old ones. Gives undefined if storage is blocked. */
async function withStore(use) {
  try {
    const opening = indexedDB.open(`cbir-uploads ${location.pathname}`);
    opening.onupgradeneeded = () => opening.result.createObjectStore("files");
    const database = await done(opening);
    const store = database.transaction("files", "readwrite").objectStore("files");
    database.close(); // once the transaction ends
    store.delete(IDBKeyRange.upperBound(Date.now() - KEPT_MILLISECONDS));
    for (const key of (await done(store.getAllKeys())).slice(0, -KEPT)) store.delete(key);
    return await done(use(store));
  } catch {}
}

/** Returns the file's key. Throws if it cannot be read, as a folder cannot. */
export async function keepUpload(file) {
  const upload = { name: file.name, bytes: await file.arrayBuffer() };
  const key = Date.now();
  inMemory.set(key, upload);
  if (inMemory.size > KEPT) inMemory.delete(inMemory.keys().next().value);
  await withStore((store) => store.put(upload, key));
  return key;
}

/** {name, bytes}, or undefined if it is no longer kept. */
export const findUpload = async (key) =>
  inMemory.get(Number(key)) ?? withStore((store) => store.get(Number(key)));

withStore((store) => store.count()); // drops the old files
