#include "io/text/words.h"

#include <fmt/format.h>
#include <lacuna/graph/error.h>
#include <unicode/brkiter.h>
#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/utext.h>

#include <memory>

#include "graph/system/fork.h"

namespace lacuna::io {
namespace {

void require_success(UErrorCode status) {
  if (U_FAILURE(status) != 0) throw Error(fmt::format("ICU cannot split a text into words: {}", u_errorName(status)));
}

struct WordSplitter {
  WordSplitter() {
    // ICU takes a process-wide lock to load its data.
    const detail::NoFork no_fork;
    UErrorCode status = U_ZERO_ERROR;
    folder = icu::Normalizer2::getNFKCCasefoldInstance(status);
    breaks.reset(icu::BreakIterator::createWordInstance(icu::Locale::getRoot(), status));
    require_success(status);
  }

  const icu::Normalizer2* folder;
  icu::LocalUTextPointer text;
  std::unique_ptr<icu::BreakIterator> breaks;
  std::string folded;
};

}  // namespace

std::string words_of(std::string_view text) {
  constexpr std::string_view kCurlyApostrophe = "’";
  thread_local WordSplitter own;
  UErrorCode status = U_ZERO_ERROR;
  own.folded.clear();
  icu::StringByteSink<std::string> sink(&own.folded);
  own.folder->normalizeUTF8(0, text, sink, nullptr, status);
  own.text.adoptInstead(utext_openUTF8(own.text.orphan(), own.folded.data(), std::ssize(own.folded), &status));
  own.breaks->setText(own.text.getAlias(), status);
  require_success(status);

  std::string words;
  words.reserve(own.folded.size());
  for (int32_t begin = 0, end = 0; (end = own.breaks->next()) != icu::BreakIterator::DONE; begin = end) {
    // An emoji or a currency sign is no word to ICU, but says as much as one.
    if (own.breaks->getRuleStatus() == UBRK_WORD_NONE &&
        (U_GET_GC_MASK(utext_char32At(own.text.getAlias(), begin)) & (U_GC_SO_MASK | U_GC_SC_MASK)) == 0)
      continue;
    if (!words.empty()) words += ' ';
    std::string_view word = std::string_view(own.folded).substr(begin, end - begin);
    for (size_t at = 0; (at = word.find(kCurlyApostrophe)) != word.npos;
         word.remove_prefix(at + kCurlyApostrophe.size()))
      words.append(word.substr(0, at)) += '\'';
    words += word;
  }
  return words;
}

}  // namespace lacuna::io
